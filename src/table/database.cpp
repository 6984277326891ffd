#include "table/database.h"

#include <dlfcn.h>
#include <duckdb.h>

#include "core/error.h"

namespace dqn {
namespace {

// DuckDB is loaded with dlopen, because linking it would slow the start-up of every run.
void* load_duckdb_symbol(const char* name) {
  const auto check_address = [](void* address) {
    if (address != nullptr) return address;
    throw InputError(std::string("reading a table needs the library of DuckDB 1.5 or later: ") +
                     dlerror());
  };
  static void* const library = check_address(dlopen(DQN_DUCKDB_NAME, RTLD_NOW | RTLD_LOCAL));
  return check_address(dlsym(library, name));
}

struct DuckDbApi {
#define DQN_IMPORT(name)          \
  decltype(&duckdb_##name) name = \
      reinterpret_cast<decltype(name)>(load_duckdb_symbol("duckdb_" #name))
  DQN_IMPORT(create_config);
  DQN_IMPORT(set_config);
  DQN_IMPORT(destroy_config);
  DQN_IMPORT(open_ext);
  DQN_IMPORT(close);
  DQN_IMPORT(connect);
  DQN_IMPORT(disconnect);
  DQN_IMPORT(prepare);
  DQN_IMPORT(prepare_error);
  DQN_IMPORT(destroy_prepare);
  DQN_IMPORT(execute_prepared_streaming);
  DQN_IMPORT(column_count);
  DQN_IMPORT(result_error);
  DQN_IMPORT(destroy_result);
  DQN_IMPORT(stream_fetch_chunk);
  DQN_IMPORT(destroy_data_chunk);
  DQN_IMPORT(data_chunk_get_size);
  DQN_IMPORT(data_chunk_get_vector);
  DQN_IMPORT(vector_get_data);
  DQN_IMPORT(vector_get_validity);
  DQN_IMPORT(string_is_inlined);
#undef DQN_IMPORT
};

template <class T>
struct ScopedHandle {
  T value{};
  void (*destroy)(T*);

  explicit ScopedHandle(void (*destroy)(T*)) : destroy(destroy) {}
  ~ScopedHandle() { destroy(&value); }
  ScopedHandle(const ScopedHandle&) = delete;
  ScopedHandle& operator=(const ScopedHandle&) = delete;
};

}  // namespace

struct Database::Connection {
  const DuckDbApi api{};
  ScopedHandle<duckdb_database> database{api.close};
  ScopedHandle<duckdb_connection> handle{api.disconnect};

  Connection() {
    ScopedHandle config(api.destroy_config);
    int failure_count = api.create_config(&config.value);
    for (const auto& [name, value] : {std::pair("autoinstall_known_extensions", "false"),
                                      {"autoload_known_extensions", "false"},
                                      {"temp_directory", ""},
                                      {"threads", "1"}}) {
      failure_count += api.set_config(config.value, name, value);
    }
    if (failure_count != 0 || api.open_ext(nullptr, &database.value, config.value, nullptr) != 0 ||
        api.connect(database.value, &handle.value) != 0) {
      throw InputError("failed to open an in-memory DuckDB database for reading tables");
    }
  }
};

Database::Database() : connection_(std::make_unique<Connection>()) {}

Database::~Database() = default;

void Database::stream_rows(const std::string& query, const RowCallback& callback) const {
  const DuckDbApi& api = connection_->api;
  ScopedHandle statement(api.destroy_prepare);
  if (api.prepare(connection_->handle.value, query.c_str(), &statement.value) != 0)
    throw QueryError(api.prepare_error(statement.value));
  ScopedHandle result(api.destroy_result);
  const bool is_started = api.execute_prepared_streaming(statement.value, &result.value) == 0;
  const auto column_count = static_cast<int64_t>(is_started ? api.column_count(&result.value) : 0);
  std::vector<std::string_view> cells;
  while (is_started) {
    ScopedHandle chunk(api.destroy_data_chunk);
    chunk.value = api.stream_fetch_chunk(result.value);
    if (chunk.value == nullptr) break;
    const auto row_count = static_cast<int64_t>(api.data_chunk_get_size(chunk.value));
    cells.assign(row_count * column_count, {});
    for (int64_t column = 0; column < column_count; ++column) {
      auto* const vector = api.data_chunk_get_vector(chunk.value, column);
      const auto* strings = static_cast<const duckdb_string_t*>(api.vector_get_data(vector));
      const uint64_t* validity = api.vector_get_validity(vector);
      for (int64_t row = 0; row < row_count; ++row) {
        if (validity != nullptr && (validity[row / 64] >> (row % 64) & 1) == 0) continue;
        const auto& cell = strings[row].value;
        cells[row * column_count + column] = {
            api.string_is_inlined(strings[row]) ? cell.inlined.inlined : cell.pointer.ptr,
            cell.inlined.length};
      }
    }
    for (int64_t row = 0; row < row_count; ++row) {
      if (!callback(std::span(cells).subspan(row * column_count, column_count))) return;
    }
  }
  if (const char* error = api.result_error(&result.value)) throw QueryError(error);
}

}  // namespace dqn
