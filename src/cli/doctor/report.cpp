#include "cli/doctor/report.hpp"

#include <algorithm>
#include <format>
#include <map>

#include "base/printable.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"
#include "json/writer.hpp"

namespace spindle::cli::doctor {
namespace {

using Strings = std::vector<std::string>;

/// A longer list that several roles share is printed once.
constexpr std::size_t max_repeated_functions = 10;

Strings get_channel_lines(const Exposure& role) {
  Strings lines = role.channels;
  for (std::string& line : lines) {
    if (role.anonymous_channels && !std::ranges::contains(*role.anonymous_channels, line)) line += " (not anonymous)";
  }
  return lines;
}

std::string format_exposure_table(const std::vector<Exposure>& exposure) {
  std::vector<Strings> rows = {{"ROLE", "CREDENTIALS", "FUNCTIONS", "CHANNELS"}};
  std::map<const Strings*, const Exposure*> first_roles;
  const auto get_function_lines = [&first_roles](const Exposure& role) {
    if (role.is_superuser) return Strings{"nothing (superusers are rejected)"};
    const auto [first, is_first] = first_roles.try_emplace(role.functions.get(), &role);
    if (is_first || role.functions->size() <= max_repeated_functions) return *role.functions;
    return Strings{std::format("the same {} as {}", role.functions->size(), first->second->role)};
  };
  for (const Exposure& role : exposure) {
    const std::vector<Strings> columns = {
        {role.role}, role.credentials, get_function_lines(role), get_channel_lines(role)};
    const std::size_t height = std::ranges::max(columns, {}, &Strings::size).size();
    for (std::size_t line = 0; line < height; ++line) {
      rows.emplace_back();
      for (const Strings& column : columns) {
        const std::string placeholder = line == 0 ? "-" : "";
        rows.back().push_back(line < column.size() ? column[line] : placeholder);
      }
    }
  }
  return format_table(rows, "  ");
}

void write_string_array(json::Writer& out, std::string_view key, const Strings& strings) {
  out.key(key).begin_array();
  for (const std::string& text : strings) out.string(text);
  out.end_array();
}

/// Returns an empty string if `lines` is empty.
std::string format_list_section(std::string_view heading, const std::vector<std::string>& lines) {
  if (lines.empty()) return "";
  std::string out = std::format("{}:\n", heading);
  for (const std::string& line : lines) out += std::format("  {}\n", text::to_printable(line));
  return out + '\n';
}

}  // namespace

std::string format_text_report(const Report& report) {
  std::string out;
  if (!report.exposure.empty()) {
    out = std::format("Exposed in database {}:\n\n{}\n", text::to_printable(report.database),
                      format_exposure_table(report.exposure));
  }
  out += format_list_section("Exposed schemas", report.exposed_schemas);
  out += format_list_section("Rate limits", report.rate_limits);
  out += format_list_section("Tracked tables", report.tracked_tables);
  if (!report.function_notes.empty()) {
    out += "Notes on functions:\n";
    for (const auto& [function, note] : report.function_notes) {
      out += std::format("  {} {}\n", text::to_printable(function), text::to_printable(note));
    }
    out += '\n';
  }
  for (const std::string& note : report.not_checked) {
    out += std::format("Not checked: {}\n\n", text::to_printable(note));
  }
  if (!report.mcp_instructions.empty()) {
    out += "MCP instructions:\n";
    for (const std::string_view line : text::split(report.mcp_instructions, '\n'))
      out += std::format("  {}\n", text::to_printable(line));
    out += '\n';
  }
  for (const Finding& finding : report.findings) {
    out += std::format("[{}] {}\n  Fix: {}\n\n", finding.check,
                       text::to_printable(text::collapse_whitespace(finding.problem)), text::to_printable(finding.fix));
  }
  return report.findings.empty() ? out + "No findings.\n" : out;
}

std::string format_json_report(const Report& report) {
  json::Writer out;
  out.begin_object().key("database").string(report.database).key("exposure").begin_array();
  for (const Exposure& role : report.exposure) {
    out.begin_object().key("role").string(role.role).key("superuser").boolean(role.is_superuser);
    write_string_array(out, "credentials", role.credentials);
    write_string_array(out, "functions", *role.functions);
    write_string_array(out, "channels", role.channels);
    if (role.anonymous_channels) write_string_array(out, "anonymous_channels", *role.anonymous_channels);
    out.end_object();
  }
  out.end_array();
  write_string_array(out, "exposed_schemas", report.exposed_schemas);
  write_string_array(out, "rate_limits", report.rate_limits);
  write_string_array(out, "tracked_tables", report.tracked_tables);
  out.key("function_notes").begin_array();
  for (const auto& [function, note] : report.function_notes) {
    out.begin_object().key("function").string(function).key("note").string(note).end_object();
  }
  out.end_array().key("findings").begin_array();
  for (const Finding& finding : report.findings) {
    out.begin_object().key("check").string(finding.check).key("problem").string(finding.problem);
    out.key("fix").string(finding.fix).end_object();
  }
  out.end_array();
  write_string_array(out, "not_checked", report.not_checked);
  if (!report.mcp_instructions.empty()) out.key("mcp_instructions").string(report.mcp_instructions);
  return out.end_object().take() + '\n';
}

}  // namespace spindle::cli::doctor
