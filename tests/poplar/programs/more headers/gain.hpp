#pragma once

template <class T> T gain(T value) { return value * GAIN; }
