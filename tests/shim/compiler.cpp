// Stands in for NVRTC. The real one must accept each source, and then the C++ compiler makes the image that runs.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "shim.h"

namespace {

enum { COMPILATION_FAILED = 6 };

const int ARCHS[] = {75, 80, 86, 89, 90};

struct Program {
  std::string source, log, image;
};

// Calls the real library.
template <class... Arguments> int nvrtc(const char* name, Arguments... arguments) {
  static void* const library = dlopen(getenv("SHIM_NVRTC"), RTLD_NOW);
  if (!library) fail("%s", dlerror());
  return ((int (*)(Arguments...))dlsym(library, name))(arguments...);
}

int compile_with_nvrtc(Program& program, int count, const char** flags) {
  int major, minor;
  nvrtc("nvrtcVersion", &major, &minor);
  // NVRTC asks the loader for this by its bare name, which finds a library that is already loaded.
  const std::string builtins = "libnvrtc-builtins.so." + std::to_string(major) + "." + std::to_string(minor);
  dlopen(std::filesystem::path(getenv("SHIM_NVRTC")).replace_filename(builtins).c_str(), RTLD_NOW);

  void* real;
  size_t bytes;
  nvrtc("nvrtcCreateProgram", &real, program.source.c_str(), "kernels.cu", 0, nullptr, nullptr);
  const int status = nvrtc("nvrtcCompileProgram", real, count, flags);
  nvrtc("nvrtcGetProgramLogSize", real, &bytes);
  program.log.resize(bytes);
  nvrtc("nvrtcGetProgramLog", real, program.log.data());
  return nvrtc("nvrtcDestroyProgram", &real), status;
}

std::string contents(const std::string& path) {
  std::ostringstream text;
  return text << std::ifstream(path).rdbuf(), text.str();
}

// Exports each kernel with a way to start it, then compiles. Only the link leaves out the sanitisers.
const char* const SCRIPT = R"(
  sed "${SHIM_EDIT:-}" original.cu >kernels.cu &&
  sed -n 's/.*__launch_bounds__(\([0-9]*\)[^)]*) \([A-Za-z0-9_]*\)(.*/SHIM_KERNEL(\2, \1)/p' original.cu >>kernels.cu &&
  ${CXX:-c++} -std=c++17 -O0 -w -pipe -fPIC -fno-exceptions -fno-strict-aliasing -fsanitize=thread,bounds \
    -include "$CUDA_HOME/kernel.h" -x c++ -c kernels.cu &&
  ${CXX:-c++} -shared -nostdlib kernels.o "$CUDA_HOME/libcuda.so" -lm -lc -o kernels.so
)";

int compile_for_shim(Program& program) {
  std::string folder = std::filesystem::temp_directory_path() / "shim-XXXXXX";
  if (!mkdtemp(folder.data())) fail("cannot make a scratch folder");
  std::ofstream(folder + "/original.cu") << program.source;
  const int status = system(("cd '" + folder + "' && {" + SCRIPT + "} 2>log").c_str());
  const std::string library = contents(folder + "/kernels.so");
  const size_t bytes = library.size();
  program.log = contents(folder + "/log");
  program.image = std::string((const char*)&bytes, sizeof bytes) + library;
  std::filesystem::remove_all(folder);
  return status ? COMPILATION_FAILED : 0;
}

}  // namespace

#define OUTPUT(name, field) \
  int nvrtcGet##name##Size(Program* program, size_t* bytes) { return *bytes = program->field.size(), 0; } \
  int nvrtcGet##name(Program* program, char* into) { return program->field.copy(into, std::string::npos), 0; }

extern "C" {
int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = std::size(ARCHS), 0; }
int nvrtcGetSupportedArchs(int* archs) { return memcpy(archs, ARCHS, sizeof ARCHS), 0; }
int nvrtcCreateProgram(Program** program, const char* source, const char*, int, void*, void*) { return *program = new Program{source}, 0; }
int nvrtcDestroyProgram(Program** program) { return delete *program, 0; }
OUTPUT(ProgramLog, log) OUTPUT(CUBIN, image) OUTPUT(PTX, image)

int nvrtcCompileProgram(Program* program, int count, const char** flags) {
  const int status = compile_with_nvrtc(*program, count, flags);
  return status ? status : compile_for_shim(*program);
}

// The one function of the driver that knows what an image is: a length, and then a shared library.
int cuModuleLoadData(void** module, const char* image) {
  ssize_t bytes;
  memcpy(&bytes, image, sizeof bytes);
  const int file = memfd_create("kernels", MFD_CLOEXEC);
  if (write(file, image + sizeof bytes, bytes) != bytes) fail("cannot store the kernels");
  *module = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  if (!*module) fail("%s", dlerror());
  return 0;
}
}
