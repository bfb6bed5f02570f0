# usage: cmake -DPAGE=docs/NAME.md -DSOURCE=NAME.cpp -P extract.cmake
# Joins a page's C++ blocks into one source, whose errors point to the page's lines.

cmake_minimum_required(VERSION 3.25)

file(READ ${PAGE} rest)
set(line 1)
set(code "")

# Moves the text before `mark` from `rest` into `passed`, and drops the mark.
function(pass mark)
  string(FIND "${rest}" "${mark}" at)
  if(at EQUAL -1)
    message(FATAL_ERROR "${PAGE}:${line}: a C++ block is missing, or never ends")
  endif()
  string(SUBSTRING "${rest}" 0 ${at} passed)
  string(LENGTH "${passed}${mark}" length)
  string(SUBSTRING "${rest}" ${length} -1 rest)
  string(REGEX REPLACE "[^\n]" "" line_ends "${passed}${mark}")
  string(LENGTH "${line_ends}" count)
  math(EXPR line "${line} + ${count}")
  return(PROPAGATE passed rest line)
endfunction()

while(code STREQUAL "" OR rest MATCHES "```cpp\n")
  pass("```cpp\n")
  string(APPEND code "#line ${line} \"${PAGE}\"\n")
  pass("```")
  string(APPEND code "${passed}")
endwhile()
file(WRITE ${SOURCE} "${code}")
