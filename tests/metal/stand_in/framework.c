/* framework.c: points the module at the stand-in. */
const char zn_mtl_framework[] = STAND_IN;
