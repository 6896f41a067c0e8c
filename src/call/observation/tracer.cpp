#include "call/observation/tracer.hpp"

#include "auth/claims.hpp"
#include "base/text.hpp"
#include "call/observation/trace_exporter.hpp"
#include "telemetry/otlp.hpp"

namespace spindle::call {

using telemetry::encode_span;
using telemetry::generate_span_id;
using telemetry::SpanKind;

Tracer::Tracer(const config::Settings& settings)
    : sampler_(settings.otel_sampler, settings.otel_sampler_ratio), exporter_(TraceExporter::create(settings)) {}

Tracer::~Tracer() = default;

telemetry::TraceContext Tracer::start_trace(std::string_view traceparent, std::string_view tracestate) const {
  const auto parent = telemetry::parse_traceparent(traceparent);
  telemetry::TraceContext trace;
  // The access log has the client's trace id even if the gateway exports nothing.
  if (parent) trace = {.trace_id = parent->trace_id, .parent_id = parent->span_id};
  if (!exporter_) return trace;
  const telemetry::TraceId trace_id = parent ? parent->trace_id : telemetry::generate_trace_id();
  if (!sampler_.should_sample(trace_id, parent)) return trace;
  trace.trace_id = trace_id;
  trace.span_id = generate_span_id();
  if (parent) trace.state = telemetry::sanitize_tracestate(tracestate);
  return trace;
}

void Tracer::trace_call(const CallObservation& observation) {
  const telemetry::TraceContext& trace = observation.call.context->record->trace;
  const auth::Identity& identity = observation.call.get_identity();
  const Error* const error = observation.get_error();
  const std::string cause = error != nullptr ? observation.format_cause() : "";
  // Backends index span names, so a caller must not choose them.
  const std::string_view name =
      observation.call.evaluation != nullptr ? get_logged_method(observation.call) : observation.outcome.method_label;
  const telemetry::Span span{.id = generate_span_id(),
                             .parent_id = trace.span_id,
                             .name = name,
                             .time = observation.time,
                             .is_error = error != nullptr,
                             .error_message = cause};
  exporter_->enqueue_span(
      encode_span(trace, span,
                  {{"pgspindle.method", get_logged_method(observation.call)},
                   {"pgspindle.role", identity.role},
                   {"enduser.id", auth::get_subject_text(json::View::from_trusted(identity.claims)).value_or("")},
                   {"db.namespace", identity.database},
                   {"error.type", error != nullptr ? std::to_string(error->get_rpc_code()) : ""},
                   {"db.response.status_code", error != nullptr ? error->sqlstate : ""}}));
  for (const auto& [phase, time] : observation.call.record->spans) {
    telemetry::Span child{.id = generate_span_id(), .parent_id = span.id, .name = "pool wait", .time = time};
    if (phase == Phase::pool_wait) {
      exporter_->enqueue_span(encode_span(trace, child, {}));
      continue;
    }
    child.name = "postgresql";
    child.kind = SpanKind::client;
    exporter_->enqueue_span(
        encode_span(trace, child, {{"db.system.name", "postgresql"}, {"db.namespace", identity.database}}));
  }
}

void Tracer::trace_request(const RequestObservation& observation) {
  const telemetry::TraceContext& trace = observation.record.trace;
  if (const telemetry::TimeRange time = observation.record.authentication; time.start != Instant()) {
    exporter_->enqueue_span(encode_span(trace,
                                        {.id = generate_span_id(),
                                         .parent_id = trace.span_id,
                                         .name = "authenticate",
                                         .time = time,
                                         .is_error = observation.identity == nullptr},
                                        {}));
  }
  // By OpenTelemetry's conventions, a 4xx status is no error of a server span.
  const bool is_error = observation.status >= 500;
  exporter_->enqueue_span(encode_span(trace,
                                      {.id = trace.span_id,
                                       .parent_id = trace.parent_id,
                                       .name = text::concat({observation.http_method, " ", observation.route}),
                                       .kind = SpanKind::server,
                                       .time = observation.time,
                                       .is_error = is_error},
                                      {{"http.request.method", observation.http_method},
                                       {"http.route", observation.route},
                                       {"http.response.status_code", observation.status},
                                       {"client.address", observation.client_address},
                                       {"error.type", is_error ? std::to_string(observation.status) : ""},
                                       {"pgspindle.request_id", observation.request_id}}));
}

}  // namespace spindle::call
