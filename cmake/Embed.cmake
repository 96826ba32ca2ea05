# The script behind zinc_embed.
foreach(path IN LISTS FILES)
  get_filename_component(name ${path} NAME)
  string(FIND "${names}" "\"${name}\"" taken)
  if(taken GREATER_EQUAL 0)
    message(FATAL_ERROR "Two embedded files are called ${name}; rename ${path}")
  endif()
  file(READ ${path} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
  file(SIZE ${path} size)
  string(APPEND sizes "${size}, ")
  string(APPEND names "\"${name}\",\n")
  string(APPEND texts "\"${escaped}\",\n")
endforeach()
list(LENGTH FILES count)
string(SHA256 digest "${names}${texts}")
file(WRITE ${OUTPUT}
  "const char *const ${PREFIX}_names[] = {\n${names}};\n"
  "const char *const ${PREFIX}_texts[] = {\n${texts}};\n"
  "const unsigned long ${PREFIX}_sizes[] = {${sizes}};\n"
  "const int ${PREFIX}_count = ${count};\n"
  "const char ${PREFIX}_digest[] = \"${digest}\";\n")
