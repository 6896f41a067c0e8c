#pragma once

#include <string>

#include "call/call_plan.hpp"
#include "call/pipeline.hpp"

/// Maps a failed pipeline to the error that the caller gets. No I/O.
namespace spindle::call {

/// `call` is the one at `error.call_index`. Its plan is null if the error comes from loading it.
Error map_pipeline_error(const PipelineError& error, const PlannedCall& call, const CallOptions& options);

/// PostgreSQL rejected the gateway's own statement, rather than something inside a function.
bool is_statement_error(const PipelineError& error);
/// A function has deallocated the gateway's prepared statements.
bool is_statement_missing(const PipelineError& error);
/// The stage's statement names the called function.
bool is_function_stage(Stage stage);

/// For SQLSTATE 42725. `signature` is the name and the arguments of the function that was meant.
Error make_overload_error(std::string_view signature);
Error make_cancelled_error();
/// `reason` is ErrorCode::timeout or ErrorCode::cancelled.
Error make_interruption_error(ErrorCode reason);
Error make_outcome_unknown_error(std::string cause);
Error make_rolled_back_error();

}  // namespace spindle::call
