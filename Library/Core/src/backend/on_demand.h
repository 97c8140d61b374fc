// Serves trace requests from outside the process, and gives way to the program's own recordings.
#pragma once

namespace xsigma::detail::on_demand {

// Each session says when its capture has opened, and when it is about to close.
void session_started(bool holds_kineto);
void session_stopping();

}  // namespace xsigma::detail::on_demand
