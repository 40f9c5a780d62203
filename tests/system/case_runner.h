// Makes tests of the programs in tests/cases, which state their own figures. docs/testing.md has the syntax.
#pragma once

namespace allocprof::test {

void register_cases();

}  // namespace allocprof::test
