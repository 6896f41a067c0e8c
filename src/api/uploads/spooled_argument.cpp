#include "api/uploads/spooled_argument.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <system_error>

#include "base/crypto.hpp"
#include "base/text.hpp"
#include "pg/binary_format.hpp"

namespace spindle::api::upload {

void SpooledArgument::Unmapper::operator()(void* address) const { ::munmap(address, size); }

/// Everything before the content. Its size does not depend on `content_size`, so it can be rewritten in place.
std::string SpooledArgument::encode_file_header(const File& file) const {
  using namespace pg::binary;
  constexpr std::uint32_t field_count = 3;
  std::string header = text::concat({encode_int32(field_count), encode_field(TypeOid::text, file.filename),
                                     encode_field(TypeOid::text, file.media_type),
                                     encode_field_header(TypeOid::bytea, file.content_size)});
  if (is_array()) header.insert(0, encode_int32(static_cast<std::uint32_t>(header.size() + file.content_size)));
  return header;
}

void SpooledArgument::begin_file(std::optional<std::string> filename, std::string media_type) {
  if (is_array() && files_.empty()) spool_.append_to_file(pg::binary::encode_array_header(*type_.element_oid, 0));
  File& file = files_.emplace_back(std::move(filename), std::move(media_type), spool_.size());
  spool_.append_to_file(encode_file_header(file));
  file.content_offset = spool_.size();
}

void SpooledArgument::end_file() {
  File& file = files_.back();
  file.content_size = spool_.size() - file.content_offset;
  spool_.write(file.header_offset, encode_file_header(file));
}

call::UploadArgument SpooledArgument::map_files() {
  if (is_array()) spool_.write(0, pg::binary::encode_array_header(*type_.element_oid, files_.size()));
  void* const address = ::mmap(nullptr, spool_.size(), PROT_READ, MAP_SHARED, spool_.get_descriptor(), 0);
  if (address == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "Mapping a temporary file");
  mapping_ = {address, Unmapper{spool_.size()}};
  return {.name = name_, .type_oid = type_.oid, .binary_value = get_mapped_bytes()};
}

std::string_view SpooledArgument::get_mapped_bytes() const {
  return {static_cast<const char*>(mapping_.get()), mapping_.get_deleter().size};
}

void SpooledArgument::write_param(json::Writer& params, bool includes_digests) const {
  params.key(name_);
  if (is_array()) params.begin_array();
  for (const File& file : files_) {
    const std::string_view content = get_mapped_bytes().substr(file.content_offset, file.content_size);
    params.begin_object().key("filename").raw(file.filename ? json::quote(*file.filename) : "null");
    params.key("media_type").string(file.media_type);
    params.key("content").string("\\x" + (includes_digests ? crypto::encode_hex(crypto::sha256(content)) : ""));
    params.end_object();
  }
  if (is_array()) params.end_array();
}

}  // namespace spindle::api::upload
