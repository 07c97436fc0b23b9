/* Calls two libraries with host pointers. */
#define _POSIX_C_SOURCE 200809L
#include <fenv.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "odd-ones.h"

enum { N = 200000 };

static void* sort_often(void* unused) {
  int32_t* keys = malloc(N * sizeof *keys);
  float* values = malloc(N * sizeof *values);
  sort_main_result results[3];
  shuffle(keys, values, N);
  for (int round = 0; round < 3; round++) CHECK(sort_main(keys, N, values, &results[round], NULL) == RADDLE_OK);
  sort_release();
  for (int round = 0; round < 3; round++) {
    CHECK(results[round].keys_shape[0] == N && !results[round].on_device);
    CHECK(is_sorted(results[round].keys, results[round].values, N));
    sort_main_free(&results[round]), sort_main_free(&results[round]);
  }
  CHECK(keys[1] == 7919);

  sort_main_result in_place = {.keys = keys, .keys_shape = {N}, .values = values, .values_shape = {N - 1}};
  CHECK(sort_main_into(keys, N, values, &in_place, NULL) == RADDLE_MISUSE && strstr(sort_error(), "`values` has room"));
  CHECK(keys[1] == 7919 && in_place.values_shape[0] == N);
  CHECK(sort_main_into(keys, N, values, &in_place, NULL) == RADDLE_OK && is_sorted(keys, values, N) && !*sort_error());
  free(keys), free(values);
  return unused;
}

static void refuse_misuse(void) {
  const int32_t keys[2] = {0};
  const float values[2] = {0};
  sort_main_result result;
  CHECK(sort_main(NULL, 0, NULL, &result, NULL) == RADDLE_OK && result.keys_shape[0] == 0);
  sort_main_free(&result);
  CHECK(sort_main(NULL, 2, values, &result, NULL) == RADDLE_MISUSE && !strcmp(sort_error(), "`keys` is null"));
  CHECK(sort_main(keys, -1, values, &result, NULL) == RADDLE_MISUSE && !result.keys && !result.owner);
  CHECK(sort_main(keys, INT64_MAX, values, &result, NULL) == RADDLE_MISUSE);
  CHECK(sort_main(keys, 2, values, NULL, NULL) == RADDLE_MISUSE);
  CHECK(sort_main(keys, 2, values, &result, &(raddle_options){.threads = -1}) == RADDLE_MISUSE);
  CHECK(sort_main(keys, 2, values, &result, &(raddle_options){.require_gpu = true}) == RADDLE_UNAVAILABLE);
}

static void keep(const char* line, void* text) { strcat(strcat(text, line), "|"); }

static void pass_odd_values(void) {
  const char* const names[] = {"pear", "fig", "\303\251clair", "fig"};
  const int64_t classes[] = {1, 2, 3, 4};
  const double matrix[] = {1, 2, 3, 6};
  char heard[1000] = "";
  const raddle_options options = {.print = keep, .warn = keep, .user = heard, .threads = 1};
  odd_ones_main_result result;
  CHECK(odd_ones_main(names, classes, 4, "fig", matrix, 2, 2, true, 3, &result, &options) == RADDLE_OK);
  CHECK(strstr(heard, "rows: 4 fig|odd-ones.rad:7: ") == heard);
  CHECK(result.kept_name_shape[0] == 2 && !strcmp(result.kept_name[1], names[2]) && result.kept_class[1] == 3);
  CHECK(!strcmp(result.first, "fig") && result.int_0 == 36 && !result.int_1 && result.totals[1] == 2);
  odd_ones_main_free(&result);

  CHECK(odd_ones_main(names, classes, 4, "fig", matrix, 2, 2, true, 4, &result, NULL) == RADDLE_FAULT);
  CHECK(strstr(odd_ones_error(), "index 4") && strstr(odd_ones_error(), "odd-ones.rad:8"));
  CHECK(odd_ones_main(names, classes, 4, "\377", matrix, 2, 2, true, 0, &result, NULL) == RADDLE_MISUSE);
  CHECK(odd_ones_main(names, classes, 4, "fig", matrix, 1, 4, true, 0, &result, NULL) == RADDLE_MISUSE);
  CHECK(strstr(odd_ones_error(), "`d` must be 2"));
}

/* With an argument it does not fork, which QEMU cannot do once there are threads. */
int main(int count, char** words) {
  (void)words;
  CHECK(chdir("/") == 0);
  fesetround(FE_UPWARD), feclearexcept(FE_ALL_EXCEPT);
  refuse_misuse();
  pass_odd_values();
  volatile float tiny = 1e-30f;
  CHECK(!fetestexcept(FE_ALL_EXCEPT) && tiny * 1e-10f > 0 && 1 + tiny > 1);

  pthread_t threads[3];
  for (int at = 0; at < 3; at++) CHECK(pthread_create(&threads[at], NULL, sort_often, NULL) == 0);
  for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);

  int status;
  if (count == 1) {
    const pid_t child = fork();
    if (child == 0) sort_often(NULL), _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
  return puts(sort_target()) < 0;
}
