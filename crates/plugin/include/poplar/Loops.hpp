#pragma once

// The count of a hardware loop.
using rptsize_t = unsigned short;
