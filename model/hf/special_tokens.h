#include "model/hf/metadata.h"
