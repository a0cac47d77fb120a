// A field gives its alignment as a template argument, so sources need nothing from here.
#pragma once
