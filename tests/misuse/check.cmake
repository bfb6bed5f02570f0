# Compiles usage.cpp as it is, which must work, and with its misuses put in, each of which must fail.
# usage: cmake -DCOMPILER=c++ -DCOMPILER_ID=GNU -DROOT=repository -P check.cmake
cmake_policy(VERSION 3.25)

function(compile source)
  execute_process(COMMAND ${COMPILER} -std=c++20 -fsyntax-only -Werror -I${ROOT} -I${ROOT}/include
                          ${ARGN} ${source}
                  RESULT_VARIABLE status ERROR_VARIABLE diagnostics)
  return(PROPAGATE status diagnostics)
endfunction()

compile(${CMAKE_CURRENT_LIST_DIR}/usage.cpp)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "the right usage does not compile:\n${diagnostics}")
endif()

# Each misuse gets a file name of its own, by which its diagnostics are found.
file(READ ${CMAKE_CURRENT_LIST_DIR}/usage.cpp code)
set(count 0)
while(code MATCHES "// wrong, ([a-z ]+): ([^\n]+)\n[^\n]+")
  math(EXPR count "${count} + 1")
  set(words_${count} "${CMAKE_MATCH_1}")
  set(misuse_${count} "${CMAKE_MATCH_2}")
  string(REPLACE "${CMAKE_MATCH_0}" "\n#line 1 \"misuse_${count}\"\n${CMAKE_MATCH_2}\n#line 1 \"usage\""
         code "${code}")
endwhile()
if(count EQUAL 0)
  message(FATAL_ERROR "usage.cpp names no misuse")
endif()
file(WRITE misuses.cpp "${code}")
if(COMPILER_ID MATCHES "Clang")
  set(no_error_limit -ferror-limit=0)
endif()
compile(misuses.cpp ${no_error_limit})

foreach(i RANGE 1 ${count})
  # An error inside a template is reported in the header, before or after the line that caused it.
  set(place "misuse_${i}:1:[0-9]+:")
  if(NOT diagnostics MATCHES "${place} error: [^\n]*${words_${i}}"
     AND NOT (diagnostics MATCHES "${place} +(required from|note: in instantiation)"
              AND diagnostics MATCHES "error: [^\n]*${words_${i}}"))
    message(SEND_ERROR "the compiler does not refuse `${misuse_${i}}` with \"${words_${i}}\"")
  endif()
endforeach()
message(STATUS "checked ${count} misuses")
