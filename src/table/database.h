#pragma once

#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace dqn {

struct QueryError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Returns `text` as an SQL string literal, or as an identifier if `quote` is '"'.
inline std::string quote_sql(std::string_view text, char quote = '\'') {
  std::string result(1, quote);
  for (const char character : text) result.append(character == quote ? 2 : 1, character);
  return result + quote;
}

// An in-memory DuckDB database with extension loading disabled. Result columns must be VARCHAR.
class Database {
 public:
  using RowCallback = std::function<bool(std::span<const std::string_view>)>;

  // Loads the DuckDB library. Throws InputError.
  Database();
  ~Database();

  // Calls `callback` per row until it returns false. NULL has a null data(). Throws QueryError.
  void stream_rows(const std::string& query, const RowCallback& callback) const;
  std::vector<std::vector<std::string>> fetch_rows(const std::string& query) const {
    std::vector<std::vector<std::string>> rows;
    stream_rows(query, [&](std::span<const std::string_view> cells) {
      rows.emplace_back(cells.begin(), cells.end());
      return true;
    });
    return rows;
  }

 private:
  struct Connection;

  std::unique_ptr<Connection> connection_;
};

}  // namespace dqn
