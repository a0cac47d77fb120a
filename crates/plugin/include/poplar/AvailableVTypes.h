// Sources test this file's macros for compact layouts, and fall back when there are none.
#pragma once
