# Builds the vision kernels ahead of time, for a board that has no NVRTC:
#
#   cmake -S cmake -B build && cmake --build build
#
# JetPack 4's CMake is 3.10, which has neither -S nor FindCUDAToolkit, so nvcc is called directly:
#
#   mkdir build && cd build && cmake ../cmake && make
cmake_minimum_required(VERSION 3.10)
project(trtrun_kernels NONE)

get_filename_component(sources "${CMAKE_CURRENT_SOURCE_DIR}/../trtrun/vision/gpu/kernels" ABSOLUTE)

set(TRTRUN_ARCHITECTURES "" CACHE STRING
    "GPU architectures, such as 53;87. Empty: every Jetson's that this toolkit supports")
set(TRTRUN_KERNELS "${sources}/prebuilt" CACHE PATH
    "Where the kernels go. For another folder, set the environment variable of this name too")

find_program(NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT NVCC)
    message(FATAL_ERROR "nvcc was not found. Install the CUDA toolkit, or pass -DNVCC=/path/to/nvcc.")
endif()

string(REPLACE "," ";" architectures "${TRTRUN_ARCHITECTURES}")
if(NOT architectures)
    execute_process(COMMAND "${NVCC}" --help OUTPUT_VARIABLE help)
    foreach(architecture 53 62 72 87 110)  # Nano, TX2, Xavier, Orin, Thor
        if(help MATCHES "'sm_${architecture}'")
            list(APPEND architectures ${architecture})
        endif()
    endforeach()
endif()
if(NOT architectures)
    message(FATAL_ERROR "${NVCC} supports no Jetson. Choose GPUs with -DTRTRUN_ARCHITECTURES=90.")
endif()
message(STATUS "Architectures: ${architectures}")

foreach(architecture ${architectures})
    list(APPEND targets -gencode arch=compute_${architecture},code=sm_${architecture})
endforeach()

file(MAKE_DIRECTORY "${TRTRUN_KERNELS}")
file(SHA256 "${sources}/common.cuh" header_digest)
file(GLOB kernels "${sources}/*.cu")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels} "${sources}/common.cuh")

foreach(kernel ${kernels})
    # The library looks for this digest of the source, so it never loads a stale build.
    file(SHA256 "${kernel}" kernel_digest)
    string(SHA256 digest "${header_digest}${kernel_digest}")
    string(SUBSTRING "${digest}" 0 16 digest)
    get_filename_component(name "${kernel}" NAME_WE)
    add_custom_target(${name} ALL
        COMMAND "${NVCC}" --fatbin -std=c++11 ${targets}
                -o "${TRTRUN_KERNELS}/${name}-${digest}.fatbin" "${kernel}"
        VERBATIM)
endforeach()
