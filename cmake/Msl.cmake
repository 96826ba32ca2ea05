# Makes one Metal kernel: translates SPIRV with CROSS, and writes OUTPUT as PRELUDE, the translation,
# and then BY_HAND in place of the translation's own kernel, if that file exists.
execute_process(COMMAND ${CROSS} --msl --msl-version 30000 ${SPIRV}
                OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)

# SPIRV-Cross makes a constant a macro if it sizes an array, and else a function constant. A kernel
# is compiled anew for its arrays anyway, and macros let the front end fold them all.
string(REGEX REPLACE
  "constant uint ([A-Z_0-9]+)_tmp \\[\\[function_constant\\(([0-9]+)\\)\\]\\];\n[^\n]* : ([0-9]+u);"
  "#ifndef SPIRV_CROSS_CONSTANT_ID_\\2\n#define SPIRV_CROSS_CONSTANT_ID_\\2 \\3\n#endif\nconstant uint \\1 = SPIRV_CROSS_CONSTANT_ID_\\2;"
  text "${text}")
string(REGEX REPLACE "(for \\(uint [A-Za-z_0-9]+ = UNROLLED_FROM)" "UNROLL \\1" text "${text}")
# Only a definition starts a line, so calls are left to bind to the prelude.
string(REGEX REPLACE "\n([a-z0-9]+) metal_" "\n\\1 unused_metal_" text "${text}")

string(FIND "${text}" "\nkernel void main0(" kernel_at)
if(kernel_at LESS 0 OR text MATCHES "function_constant"
   OR (text MATCHES "metal_barrier" AND NOT text MATCHES "unused_metal_barrier"))
  message(FATAL_ERROR "${CROSS} wrote MSL in a form that ${CMAKE_CURRENT_LIST_FILE} does not know")
endif()
if(EXISTS ${BY_HAND})
  string(SUBSTRING "${text}" 0 ${kernel_at} text)
  # A reference would not bind to an argument in another address space.
  string(REGEX REPLACE "thread const ([A-Za-z0-9]+)& " "\\1 " text "${text}")
  file(READ ${BY_HAND} by_hand)
endif()
file(READ ${PRELUDE} prelude)
file(WRITE ${OUTPUT} "${prelude}\n${text}\n${by_hand}")
