#include "cli/doctor/query.hpp"

#include <format>

#include "base/embedded.hpp"
#include "json/writer.hpp"

namespace spindle::cli::doctor {
namespace {

std::string serialize_settings(const config::Settings& settings) {
  json::Writer out;
  out.begin_object().key("db_user").string(settings.db_user).key("anon_role").string(settings.anon_role);
  out.key("basic_auth").boolean(settings.basic_auth);
  out.key("has_sessions").boolean(!settings.jwt_secret.empty());
  out.key("has_passkeys").boolean(!settings.webauthn_rp_id.empty());
  out.key("max_total_conns").number(static_cast<std::int64_t>(settings.db_max_total_conns));
  out.key("pre_request").string(settings.db_pre_request).key("login_function").string(settings.db_login_function);
  out.key("jwt_allowed_roles").begin_array();
  for (const std::string& role : settings.jwt_allowed_roles) out.string(role);
  return out.end_array().end_object().take();
}

}  // namespace

Result<pg::Rows> run_query_file(pg::Session& session, const config::Settings& settings, std::string_view path) {
  // SET LOCAL, because a transaction pooler would pass session settings on to its other clients.
  for (const char* const statement : {"BEGIN READ ONLY", "SET LOCAL search_path = pg_catalog", "SET LOCAL jit = off",
                                      "SET LOCAL intervalstyle = postgres_verbose"}) {
    if (auto result = session.query(statement); !result) return result;
  }
  auto rows = session.query(
      std::format("{}{}", embedded::find_file("sql/doctor/common.sql").value(), embedded::find_file(path).value()),
      {serialize_settings(settings)});
  if (auto result = session.query("ROLLBACK"); rows && !result) return result;
  return rows;
}

}  // namespace spindle::cli::doctor
