#ifndef RADDLE_COMMON_1
#define RADDLE_COMMON_1

enum raddle_status {
  RADDLE_OK = 0,
  RADDLE_FAULT = 1,      /* The program failed a check, or memory ran out. */
  RADDLE_MISUSE = 2,     /* A null pointer, a wrong size, or too little room for a result. */
  RADDLE_UNAVAILABLE = 3 /* A missing or broken device, runtime or library of extern functions. */
};

/* Takes one line without its end, on the calling thread. */
typedef void (*raddle_listener)(const char* line, void* user);

/* Zeros are the defaults, and so is a null pointer in place of the whole. */
typedef struct raddle_options {
  void* stream;          /* The cudaStream_t or CUstream whose queued work must end first. Null is the default stream. */
  int threads;           /* CPU threads. 0 is one for each processor. */
  bool require_gpu;      /* Fail where the call would otherwise run on the CPU. */
  raddle_listener print; /* The lines that the program prints. Null drops them. */
  raddle_listener warn;  /* The first warning from each place in the program. Null drops them. */
  void* user;            /* Passed to both. */
} raddle_options;

#endif
