#include "model/hf/weights.h"
