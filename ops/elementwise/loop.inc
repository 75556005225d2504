/* Lets a table's reader skip the formulas that are not for T: those only for reals, or those only for integers. */
#undef WHEN_ANY
#undef WHEN_REAL
#undef WHEN_INTEGER
#define WHEN_ANY(...) __VA_ARGS__
#if MX_T_IS_REAL
#define WHEN_REAL(...) __VA_ARGS__
#define WHEN_INTEGER(...)
#else
#define WHEN_REAL(...)
#define WHEN_INTEGER(...) __VA_ARGS__
#endif
