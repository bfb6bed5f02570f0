# Parsing headers and instantiating templates takes most of a source's time, so sources are compiled
# in unity batches. A batch is a folder: a new file leaves every other batch as ccache knows it.

if(CMAKE_UNITY_BUILD) # In a batch these warn of one source's names in another. Other builds keep them.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wno-shadow>"
                      "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>")
endif()

# batch_by_folder(TARGET) takes effect where the target's UNITY_BUILD is on. Call it after the last
# source is added. CMake leaves out a source that has flags of its own.
function(batch_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source)
    # Highway includes a kernel's source once per vector target, and doctest's header is read only once.
    file(STRINGS ${source} stands_alone REGEX "^#define (HWY_TARGET_INCLUDE|DOCTEST_CONFIG_IMPLEMENT)")
    if(NOT stands_alone)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
      string(MAKE_C_IDENTIFIER ${folder} batch)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${batch})
    endif()
  endforeach()
endfunction()

# add_batched_executable(NAME SOURCE...) is for tests, which are batched in every build.
function(add_batched_executable name)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
  batch_by_folder(${name})
  # A batch names its sources by absolute paths, which would tie ccache's entry to one checkout.
  target_compile_options(${name} PRIVATE -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
endfunction()
