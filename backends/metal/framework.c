/* framework.c: where macOS has Metal. The tests link another file in place of this one. */
const char zn_mtl_framework[] = "/System/Library/Frameworks/Metal.framework/Metal";
