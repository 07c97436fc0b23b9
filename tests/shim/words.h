// CUDA's ways in and out of the two words of a double.
static inline int __double2hiint(double a) { return __builtin_bit_cast(unsigned long long, a) >> 32; }
static inline int __double2loint(double a) { return __builtin_bit_cast(unsigned long long, a); }
static inline double __hiloint2double(unsigned high, unsigned low) { return __builtin_bit_cast(double, (unsigned long long)high << 32 | low); }
