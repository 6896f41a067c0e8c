#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "catalog/signature.hpp"
#include "json/view.hpp"

/// The result of `pgarachne.describe_call`, parsed.
namespace spindle::catalog {

/// What a function may do, according to `pgarachne.find_effects`.
struct Effects {
  bool may_write = false;
  /// NOTIFY, dblink or anything else that a rollback drops or cannot undo.
  bool has_side_effects = false;
  /// It may PREPARE or DEALLOCATE statements.
  bool has_dynamic_sql = false;
  bool may_create_links = false;
};

/// In order of strictness. `unspecified` is the session's default.
enum class IsolationLevel : std::uint8_t { unspecified, read_committed, repeatable_read, serializable };

enum class ResultType : std::uint8_t { json, jsonb, none, set, http_response, other };

/// The optional columns of a file function.
struct FileColumns {
  /// `mime_type`, `media_type` or empty.
  std::string_view media_type_column;
  bool has_store_only = false;
};

/// `pgarachne.upload`, an array of it, or a domain over either.
struct UploadType {
  std::uint32_t oid = 0;
  /// Set for an array.
  std::optional<std::uint32_t> element_oid;
};

struct FunctionInfo {
  /// The quoted name from the catalog, which is safe as a metric label.
  std::string label;
  std::int64_t oid = 0;
  std::int64_t schema_oid = 0;
  /// The xmin of its row in pg_proc.
  std::int64_t version = 0;
  /// The GRANT statements that the role needs in order to call it. Empty if it may.
  std::string missing_grants;
  /// Set if the role holds EXECUTE by name only through this group.
  std::optional<std::int64_t> grantee_oid;
  bool is_read_only = true;
  Effects effects;
  ResultType result_type = ResultType::other;
  /// For a set of composites: the SQL test, such as `IS NULL`, for the members that are omitted.
  std::string null_row_test;
  /// Set for a file function.
  std::optional<FileColumns> file_columns;
  /// The INPUT block of its comment.
  std::optional<std::string> input_block;
  /// Empty for `f(jsonb)`.
  std::optional<Signature> signature;
  /// The types of its file arguments.
  std::vector<UploadType> upload_types;
  /// Its only input is a `pgarachne.http_request`.
  bool is_webhook = false;
};

struct RoleInfo {
  /// Its ALTER ROLE … SET values as a JSON object, or `null`.
  std::string settings;
  /// Equal for roles that may share cached plans.
  std::string planning_privileges;
  /// An `oid[]` of the roles whose membership would change `planning_privileges`, or empty.
  std::string privileged_roles;
};

/// Settings that the gateway applies itself, because they must be in force before the function starts. The function's
/// SET clause overrides the role's setting.
struct TransactionSettings {
  /// Empty for the session's default.
  std::string statement_timeout;
  IsolationLevel isolation_level = IsolationLevel::unspecified;
  bool is_read_only = false;
  bool is_deferrable = false;
};

struct CallDescription {
  /// Empty when no function was requested, or none exists.
  std::optional<FunctionInfo> function;
  RoleInfo role;
  TransactionSettings transaction;
  /// Of DB_PRE_REQUEST.
  Effects hook_effects;
  /// If a function was requested and none exists: why functions with a similar name are not that method.
  std::string missing_function_cause;
  /// The role's rate limits as a JSON array, or empty if it has none.
  std::string rate_limits;
  /// The method's overloads other than `function`. If the role may call any overload, it may call `function`.
  std::vector<CallDescription> other_overloads;
};

CallDescription parse_call_description(json::View description);

}  // namespace spindle::catalog
