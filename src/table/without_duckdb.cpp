#include "core/error.h"
#include "table/database.h"
#include "table/file_format.h"

namespace dqn {

struct Database::Connection {};

Database::Database() {
  throw InputError(
      "this dqn was built without the headers of DuckDB and zlib, and cannot read tables; see "
      "docs/building.md");
}

Database::~Database() = default;

void Database::stream_rows(const std::string& /*query*/, const RowCallback& /*callback*/) const {}

FileFormat identify_file_format(const std::filesystem::path& /*path*/, uint64_t /*max_bytes*/) {
  return {};
}

}  // namespace dqn
