# Chooses the one back end of this build tree. Sets:
#   XSIGMA_BACKEND         cpu, cuda, rocm or xpu
#   XSIGMA_BACKEND_REASON  why, for the summary
#   LIBKINETO_NO*          in the cache
# and appends the chosen toolkit's XSIGMA_HAS_* macro to XSIGMA_DEFINITIONS.

set(XSIGMA_BACKEND cpu)
set(XSIGMA_BACKEND_REASON "no GPU toolkit is looked for")
