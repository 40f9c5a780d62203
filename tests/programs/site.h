// For programs that tests profile.
#pragma once

#include <stdio.h>
#include <stdlib.h>

// A function that keeps its own frame and name.
#define SITE __attribute__((noinline, noipa))

// Ends the program with a failure unless the profiler left its behaviour alone.
#define REQUIRE(condition) ((condition) ? (void)0 : (perror(#condition), _Exit(99)))
