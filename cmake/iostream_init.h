// The wheel's libkineto.a is linked with whichever libstdc++ the user has. Since gcc 13 <iostream>
// leaves it to the library to construct std::cerr, which an older library does not do.
#pragma once

#include <ios>

static const std::ios_base::Init xsigma_iostream_init;
