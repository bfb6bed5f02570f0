#pragma once

#include "framework/compile/program/operands.hpp"
