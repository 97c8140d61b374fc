// Marks the symbols that libxsigma exports.
#pragma once

#if defined(_WIN32)
#if defined(XSIGMA_BUILDING)
#define XSIGMA_API __declspec(dllexport)
#else
#define XSIGMA_API __declspec(dllimport)
#endif
#else
#define XSIGMA_API __attribute__((visibility("default")))
#endif
