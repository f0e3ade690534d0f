include("${CMAKE_CURRENT_LIST_DIR}/Kernelfit.cmake")
