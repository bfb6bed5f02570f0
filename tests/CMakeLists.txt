find_package(doctest REQUIRED)

add_library(test_options INTERFACE)
target_link_libraries(test_options INTERFACE ember::ember doctest::doctest)
target_compile_definitions(test_options INTERFACE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
# Tests spend their time in the library, so optimising them would only slow the build.
target_compile_options(test_options INTERFACE -O0)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 22)
  target_compile_options(test_options INTERFACE -Wno-c2y-extensions) # doctest uses __COUNTER__
endif()

add_library(test_main OBJECT support/main.cpp)
target_link_libraries(test_main PUBLIC test_options)

# ThreadSanitizer runs the test suite "threads" alone, so it builds only the files that add to it.
function(keep_threaded list)
  foreach(source ${${list}})
    file(STRINGS ${source} mentions REGEX "(TEST_SUITE|TEST_SUITE_BEGIN|test_suite)\\(\"threads\"")
    if(NOT mentions)
      list(REMOVE_ITEM ${list} ${source})
    endif()
  endforeach()
  return(PROPAGATE ${list})
endfunction()

# One thread may run a stream's late work while another frees, and so poisons, the memory that it uses.
set(late_work ASAN_OPTIONS=string_append::allow_user_poisoning=0)

# add_device_test(NAME TARGET ARGUMENT...) for a program that uses cuda:0. In the emulator it runs again with
# threads reversed and streams deferred. Otherwise it is skipped on a machine without a GPU.
set(no_gpu "cuda:0 was asked for, but")
add_custom_target(device_tests) # builds what they run
function(add_device_test name program)
  add_dependencies(device_tests ${program})
  if(EMBER_CUDA STREQUAL "emulated")
    add_test(NAME ${name}_forward COMMAND ${program} ${ARGN})
    set_tests_properties(${name}_forward PROPERTIES
      LABELS cuda ENVIRONMENT "EMBER_THREAD_ORDER=forward;EMBER_STREAMS=immediate")
    add_test(NAME ${name}_reversed COMMAND ${program} ${ARGN})
    set_tests_properties(${name}_reversed PROPERTIES
      LABELS cuda ENVIRONMENT "EMBER_THREAD_ORDER=reversed;EMBER_STREAMS=deferred"
      ENVIRONMENT_MODIFICATION ${late_work})
  elseif(EMBER_CUDA)
    add_test(NAME ${name} COMMAND ${program} ${ARGN})
    set_tests_properties(${name} PROPERTIES LABELS cuda SKIP_REGULAR_EXPRESSION ${no_gpu})
  endif()
endfunction()

# add_output_test(NAME REGEX TARGET ARGUMENT...): the program succeeds, and its output matches.
set(prints ${CMAKE_CURRENT_SOURCE_DIR}/support/prints)
function(add_output_test name regex program)
  add_test(NAME ${name}
           COMMAND ${prints} ${regex} ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:${program}> ${ARGN})
endfunction()
add_test(NAME prints_sees_failure COMMAND ${prints} right sh -c "echo right && exit 1")
add_test(NAME prints_sees_mismatch COMMAND ${prints} right echo wrong)
set_tests_properties(prints_sees_failure prints_sees_mismatch PROPERTIES WILL_FAIL ON)

# One program per layer: build/tests/test_core runs the *_test.cpp files of tests/core, and so on.
foreach(layer core backend sparse autograd ops compile io nn optim data testing)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*_test.cpp)
  if(EMBER_SANITIZER STREQUAL "thread")
    keep_threaded(sources)
    set(filter --test-suite=threads)
  endif()
  if(sources)
    add_batched_executable(test_${layer} ${sources})
    target_link_libraries(test_${layer} PRIVATE test_main)
    add_test(NAME ${layer} COMMAND test_${layer} ${filter})
  endif()
endforeach()

if(EMBER_CUDA AND NOT EMBER_SANITIZER STREQUAL "thread")
  add_subdirectory(cuda)
endif()

add_subdirectory(distributed)
get_target_property(has_mpi ember_distributed EMBER_HAS_MPI)

if(NOT EMBER_SANITIZER AND NOT CMAKE_CROSSCOMPILING) # either would map memory of its own
  add_executable(test_strain strain/memory_test.cpp)
  target_link_libraries(test_strain PRIVATE test_main)
  add_test(NAME strain COMMAND test_strain)
  add_executable(test_limits strain/limits_test.cpp)
  target_link_libraries(test_limits PRIVATE test_main)
  add_test(NAME limits COMMAND sh -c "ulimit -v 600000 && exec $0" $<TARGET_FILE:test_limits>)
endif()

set_source_files_properties(io/kept_files_test.cpp PROPERTIES
  COMPILE_DEFINITIONS EMBER_TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")

# Its `using namespace std` would reach the rest of a batch.
set_source_files_properties(ops/names_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

find_package(rapidcheck REQUIRED)
target_link_libraries(test_autograd PRIVATE rapidcheck)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/conformance/CMakeLists.txt
   AND NOT EMBER_SANITIZER STREQUAL "thread")
  # The runner itself is build/tests/conformance, so its folder needs another name.
  add_subdirectory(conformance conformance_build)
endif()

if(NOT EMBER_SANITIZER STREQUAL "thread")
  add_subdirectory(interop)
  add_subdirectory(docs)
  add_subdirectory(ops/table)
  add_test(NAME misuse
           COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER} -DROOT=${PROJECT_SOURCE_DIR}
                   -DCOMPILER_ID=${CMAKE_CXX_COMPILER_ID}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/misuse/check.cmake)
  if(EMBER_BUILD_EXAMPLES)
    add_test(NAME custom_op COMMAND custom_op)
    add_test(NAME tour COMMAND tour)
    add_device_test(cuda_custom_op custom_op --device cuda)
    add_test(NAME extending COMMAND extending)
    add_device_test(cuda_extending extending --device cuda)
    add_output_test(gaussian_process "noise 0\\.(09|10|11)" gaussian_process)
  endif()

  add_executable(test_together together/training_test.cpp)
  target_link_libraries(test_together PRIVATE test_main ember::distributed)
  add_test(NAME together COMMAND test_together)
  if(has_mpi)
    add_test(NAME together_2_ranks
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/distributed/ranks 2 $<TARGET_FILE:test_together>)
  endif()

  foreach(api compile precision tables)
    add_executable(api_${api} api/${api}.cpp)
    target_link_libraries(api_${api} PRIVATE ember::ember)
    target_compile_options(api_${api} PRIVATE -O0)
    add_test(NAME api_${api} COMMAND api_${api})
  endforeach()

  add_executable(ulp_sweep tools/ulp_sweep.cpp)
  target_link_libraries(ulp_sweep PRIVATE ember::ember)
  add_test(NAME ulp_sample COMMAND ulp_sweep --stride 4099)

  if(TARGET pinn)
    add_test(NAME pinn COMMAND pinn) # it fails unless it comes within 1e-2 of the exact solution
  endif()

  if(TARGET recommender)
    set(checks serving formats refusals resume)
    if(has_mpi)
      list(APPEND checks ranks)
    endif()
    foreach(check ${checks})
      add_test(NAME recommender_${check}
               COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/examples/recommender $<TARGET_FILE:recommender> ${check})
    endforeach()
    add_test(NAME recommender COMMAND recommender --items 500 --tags 50 --steps 300 --require 0.95)
    add_device_test(cuda_recommender recommender --device cuda --items 50 --tags 10 --batch-size 256
                    --steps 200 --require 0.8)
  endif()

  if(TARGET text_classifier)
    set(checks formats scripts saving refusals resume)
    if(has_mpi)
      list(APPEND checks ranks)
    endif()
    foreach(check ${checks})
      add_test(NAME text_classifier_${check}
               COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/examples/text_classifier
                       $<TARGET_FILE:text_classifier> ${check})
    endforeach()
  endif()

  find_package(Python3 3.11 QUIET)
  if(Python3_FOUND)
    add_test(NAME fetch_model COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/examples/fetch_model.py)
  endif()

  # add_threads_test(EXAMPLE ARGUMENT...)
  function(add_threads_test example)
    if(TARGET ${example})
      add_test(NAME ${example}_threads
               COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/examples/threads $<TARGET_FILE:${example}> ${ARGN})
    endif()
  endfunction()
  set(prose ${PROJECT_SOURCE_DIR}/docs/operations.md)
  add_threads_test(gpt --text ${prose} --steps 4 --tokens 0)
  add_threads_test(image_classifier --limit 1000 --epochs 1)
  if(TARGET image_classifier)
    add_output_test(image_classifier_mixed "accuracy: 0\\.[5-9]" image_classifier --limit 2000 --epochs 1 --mixed)
  endif()
  add_threads_test(pinn --steps 50 --tolerance 100)
  add_threads_test(recommender --steps 20)
  add_threads_test(text_classifier --epochs 1 --buckets 65536 --batch-size 2048)
  add_threads_test(video_autoencoder --steps 3)
  add_threads_test(word2vec --text ${prose} --words the)

  if(TARGET gpt)
    foreach(check writing resume mixed adapters refusals)
      add_test(NAME gpt_${check} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/examples/gpt $<TARGET_FILE:gpt> ${check})
    endforeach()
  endif()

  if(TARGET gpt AND NOT EMBER_SANITIZER AND NOT CMAKE_CROSSCOMPILING)
    add_test(NAME examples_without_pcre2
             COMMAND ${prints} "Leaving out gpt" ${CMAKE_COMMAND} -S ${PROJECT_SOURCE_DIR} -B without_pcre2
                     -G ${CMAKE_GENERATOR} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
                     "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}" -DEMBER_CUDA=OFF -DEMBER_PCRE2_LIBRARY=OFF)
  endif()

  if(TARGET word2vec)
    string(REPEAT "cat, dog fox\r\nred blue green\r\n" 50 text)
    file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/two_topics.txt "${text}")
    add_output_test(word2vec "dog +(cat fox|fox cat) .*red +(blue green|green blue) "
                    word2vec --text two_topics.txt --words "Dog red" --batch-size 32)
  endif()
endif()
