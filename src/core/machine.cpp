#include "core/machine.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

namespace dqn {
namespace {

// Directories of this process's cgroups and of their ancestors, whose limits also apply.
std::vector<std::filesystem::path> list_cgroup_directories() {
  std::vector<std::filesystem::path> directories;
  std::ifstream memberships("/proc/self/cgroup");
  // Line format: "id:controllers:/path"; `controllers` is empty under cgroup v2.
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    directories.push_back(std::filesystem::path("/sys/fs/cgroup") / controllers);
    for (const auto& name : std::filesystem::path(path).relative_path()) {
      directories.push_back(directories.back() / name);
    }
  }
  return directories;
}

cpu_set_t get_cpu_affinity() {
  cpu_set_t affinity;
  if (sched_getaffinity(0, sizeof affinity, &affinity) == 0) return affinity;
  // The machine has more CPUs than cpu_set_t can represent; assume that all are allowed.
  std::memset(&affinity, 0xFF, sizeof affinity);
  return affinity;
}

double read_cpu_quota() {
  double cpu_count = std::thread::hardware_concurrency();
  for (const auto& cgroup : list_cgroup_directories()) {
    double quota = 0;
    double period = 0;
    const bool has_quota = (std::ifstream(cgroup / "cpu.max") >> quota >> period) ||
                           (std::ifstream(cgroup / "cpu.cfs_quota_us") >> quota &&
                            std::ifstream(cgroup / "cpu.cfs_period_us") >> period);
    if (has_quota && quota > 0) cpu_count = std::min(cpu_count, quota / period);
  }
  return cpu_count;
}

}  // namespace

int count_usable_cpus() {
  return count_rank_cpus(Communicator::single_process());
}

// Ranks on one host divide the cgroup quota; ranks with equal affinity masks divide those CPUs.
int count_rank_cpus(Communicator& communicator) {
  const cpu_set_t affinity = get_cpu_affinity();
  std::string affinity_key(HOST_NAME_MAX + 1, ' ');
  gethostname(affinity_key.data(), affinity_key.size());
  affinity_key.append(reinterpret_cast<const char*>(&affinity), sizeof affinity);
  std::vector<double> hashes(communicator.size());
  hashes[communicator.rank()] = static_cast<double>(std::hash<std::string>()(affinity_key) >> 12);
  communicator.all_reduce_sum(hashes);
  const auto sharing_rank_count =
      static_cast<int>(std::ranges::count(hashes, hashes[communicator.rank()]));
  return std::max(1, std::min(CPU_COUNT(&affinity) / sharing_rank_count,
                              static_cast<int>(read_cpu_quota()) / communicator.local_size()));
}

double get_usable_memory_bytes() {
  double bytes =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0)
    bytes = std::min(bytes, static_cast<double>(limit.rlim_cur));
  for (const auto& cgroup : list_cgroup_directories()) {
    for (const char* filename : {"memory.max", "memory.limit_in_bytes"}) {
      if (double limit = 0; std::ifstream(cgroup / filename) >> limit)
        bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

void remove_openmp_registration() {
  shm_unlink(fmt::format("/__KMP_REGISTERED_LIB_{}_{}", getpid(), getuid()).c_str());
}

}  // namespace dqn
