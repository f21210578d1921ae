// Large host copies, without the GIL. gather.c moves bytes, and crew.c shares that among threads.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define MOST_AXES 64  // as in NumPy

// From an array with any strides to a contiguous one.
typedef struct {
    char* target;
    const char* source;
    size_t nbytes;
    size_t run;  // so many bytes at a time are contiguous in the source too
    int axes;    // those that lead from run to run; at least one
    size_t lengths[MOST_AXES];
    ptrdiff_t strides[MOST_AXES];
    const ptrdiff_t* rows;  // NULL, or the source's index for each of the target's first axis
} Copy;

// Where the target goes on to. `queue` is cuMemcpyHtoDAsync, or NULL for no upload.
typedef struct {
    int (*queue)(uint64_t device, const void* host, size_t nbytes, void* stream);
    uint64_t device;
    void* stream;
} Upload;

// Fills the target's bytes from `start` to before `stop`.
void gather(const Copy* copy, size_t start, size_t stop);

// Returns once all is copied and its upload is queued, with 0 or the driver's error code.
int copy_with_crew(const Copy* copy, const Upload* upload, int helpers);

// For the child of a fork, which has none of the helpers.
void forget_crew(void);
