#include <math.h>

double bell(double x) { return exp(-x * x); }
