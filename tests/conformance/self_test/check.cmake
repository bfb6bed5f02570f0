# The runner must fail on faulty.jsonl, and for the reasons in expected.txt.
execute_process(COMMAND ${EMULATOR} ${RUNNER} ${CMAKE_CURRENT_LIST_DIR}/faulty.jsonl
                OUTPUT_VARIABLE report RESULT_VARIABLE status)
file(READ ${CMAKE_CURRENT_LIST_DIR}/expected.txt expected)
if(NOT status EQUAL 1 OR NOT report STREQUAL expected)
  message(FATAL_ERROR "The runner exited with ${status} and printed:\n${report}")
endif()
