// The types of fields, which are all in one header here.
#pragma once

#include <poplar/Vertex.hpp>
