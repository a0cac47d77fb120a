// `VectorList` and its layouts, which are all in one header here.
#pragma once

#include <poplar/Vertex.hpp>
