// Streams, events and graphs. Work is done only when the host waits for it or for something that follows it, which is
// as late as a real GPU may leave it. Where two orders are allowed, an odd seed takes the latest work first and an even
// one shuffles. So a missing wait, or memory that is reused too early, gives a wrong answer.
#include <algorithm>
#include <deque>
#include <mutex>
#include <random>

#include "shim.h"

namespace {

// Positions in a list of jobs.
using Jobs = std::vector<size_t>;

struct Job {
  const char* what;
  Word amount;
  std::function<void()> work;  // empty once it is done
  Jobs earlier;
};

using Graph = std::deque<Job>;

// What must end before a stream's next job, or before an event has happened.
using Frontier = Jobs;

std::mutex mutex;
Graph jobs;
size_t undone;
Frontier default_stream;
std::minstd_rand shuffler(seed + 1);

// Gives the position of the new job.
size_t add(Job job) {
  trace(job.what, job.amount);
  return undone++, jobs.push_back(std::move(job)), jobs.size() - 1;
}

void finish(Jobs wanted) {
  auto arrange = [](Jobs& some) { seed % 2 ? std::sort(some.begin(), some.end()) : std::shuffle(some.begin(), some.end(), shuffler); };
  for (arrange(wanted); !wanted.empty();) {
    Job& job = jobs[wanted.back()];
    if (!job.earlier.empty()) {
      arrange(job.earlier);
      wanted.insert(wanted.end(), job.earlier.begin(), job.earlier.end());
      job.earlier.clear();
      continue;
    }
    if (job.work) job.work(), job.work = nullptr, undone--;
    wanted.pop_back();
  }
}

// The jobs that no other follows.
Jobs ends_of(const Graph& graph) {
  std::vector<bool> is_followed(graph.size());
  for (const Job& job : graph)
    for (size_t earlier : job.earlier) is_followed[earlier] = true;
  Jobs ends;
  for (size_t at = 0; at < graph.size(); at++)
    if (!is_followed[at]) ends.push_back(at);
  return ends;
}

// Null and 1 both name the default stream.
Frontier* stream_of(void* handle) { return Word(handle) > 1 ? (Frontier*)handle : &default_stream; }

}  // namespace

#define ENTER \
  if (!has_context) return INVALID_CONTEXT; \
  const std::lock_guard lock(mutex)

void trace(const char* what, Word amount) {
  static FILE* const file = getenv("SHIM_TRACE") ? fopen(getenv("SHIM_TRACE"), "w") : nullptr;
  if (file) fprintf(file, "%s %llu\n", what, amount), fflush(file);
}

bool has_queued_work() { return undone; }

int enqueue(void* handle, const char* what, Word amount, std::function<void()> work) {
  ENTER;
  Frontier* stream = stream_of(handle);
  if (!amount) return INVALID_VALUE;
  return *stream = {add({what, amount, work, *stream})}, 0;
}

// A node is one more than its position.
int add_node(size_t* node, void* graph, const size_t* after, size_t count, const char* what, Word amount, std::function<void()> work) {
  ENTER;
  Graph& held = *(Graph*)graph;
  Jobs earlier;
  for (size_t at = 0; at < count; at++) {
    if (after[at] - 1 >= held.size() || std::count(after, after + at, after[at])) fail("a graph's node follows an unknown node, or one twice");
    earlier.push_back(after[at] - 1);
  }
  if (!amount) return INVALID_VALUE;
  return held.push_back({what, amount, work, earlier}), *node = held.size(), 0;
}

int amend(void* graph, size_t node, Word blocks, std::function<void()> work) {
  ENTER;
  Graph& held = *(Graph*)graph;
  if (!node || node > held.size() || !blocks || strcmp(held[node - 1].what, "launch")) return INVALID_VALUE;
  trace("amend", node);
  return held[node - 1].amount = blocks, held[node - 1].work = work, 0;
}

extern "C" {
int cuStreamCreate(Frontier** stream, unsigned) { return has_context ? *stream = new Frontier, 0 : INVALID_CONTEXT; }
int cuStreamDestroy_v2(Frontier* stream) { return delete stream, 0; }
int cuEventCreate(Frontier** event, unsigned flags) { return cuStreamCreate(event, flags); }
int cuEventDestroy_v2(Frontier* event) { return delete event, 0; }
int cuGraphCreate(Graph** graph, unsigned) { return *graph = new Graph, 0; }
int cuGraphDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphExecDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphInstantiateWithFlags(Graph** ready, Graph* graph, Word) { return *ready = new Graph(*graph), 0; }

int cuEventRecord(Frontier* event, Frontier* stream) {
  ENTER;
  return *event = *stream, 0;
}

// The shim has no clock: each job takes a microsecond.
int cuEventElapsedTime(float* milliseconds, Frontier* start, Frontier* end) {
  ENTER;
  const auto last = [](const Jobs& queued) { return queued.empty() ? 0 : 1 + *std::max_element(queued.begin(), queued.end()); };
  return *milliseconds = 0.001f * (start->empty() ? !end->empty() : last(*end) - last(*start)), 0;
}

int cuStreamWaitEvent(Frontier* stream, Frontier* event, unsigned) {
  ENTER;
  static Word waits;
  trace("follow", ++waits);
  if (waits == setting("SHIM_LOSE_WAIT", 0)) return 0;
  for (size_t job : *event)
    if (!std::count(stream->begin(), stream->end(), job)) stream->push_back(job);
  return 0;
}

int cuCtxSynchronize() {
  ENTER;
  Jobs all;
  for (size_t at = 0; at < jobs.size(); at++)
    if (jobs[at].work) all.push_back(at);
  return finish(all), 0;
}

int cuStreamSynchronize(void* handle) {
  ENTER;
  Frontier* stream = stream_of(handle);
  const size_t before = undone;
  finish(std::move(*stream));
  if (undone < before) trace("wait", before - undone);
  return stream->clear(), 0;
}

int cuGraphLaunch(Graph* graph, Frontier* stream) {
  ENTER;
  trace("graph", graph->size());
  const size_t first = jobs.size();
  for (Job job : *graph) {
    for (size_t& earlier : job.earlier) earlier += first;
    if (job.earlier.empty()) job.earlier = *stream;
    add(job);
  }
  *stream = ends_of(*graph);
  for (size_t& end : *stream) end += first;
  return 0;
}
}
