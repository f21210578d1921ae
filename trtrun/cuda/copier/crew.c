// Sharing a copy among threads: one core cannot fill the memory bus.
//
// Whoever is free takes the next chunk, so a helper that is slow to wake delays nobody. The caller
// copies too, and uploads what is ready. Helpers sleep between copies, and serve one at a time.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

#include "copier.h"

#define CHUNK_BYTES (128 << 10)
#define MOST_CHUNKS 256         // beyond which they grow
#define UPLOAD_BYTES (1 << 20)  // each upload costs a driver call
#define SPIN_NANOSECONDS 200000

typedef struct {
    const Copy* copy;
    size_t chunk_bytes, chunks;
    atomic_size_t next;
    atomic_bool is_done[MOST_CHUNKS];
} Job;

static struct {
    atomic_bool is_hired;
    _Atomic(Job*) job;
    atomic_int at_work;  // helpers that may be using `job`, which is on the caller's stack
    sem_t calls;
    int size;
} crew;

static size_t bytes_before(const Job* job, size_t chunk) {
    return chunk < job->chunks ? chunk * job->chunk_bytes : job->copy->nbytes;
}

static bool copy_next_chunk(Job* job) {
    const size_t chunk = job->next++;
    if (chunk >= job->chunks) return false;
    gather(job->copy, bytes_before(job, chunk), bytes_before(job, chunk + 1));
    job->is_done[chunk] = true;
    return true;
}

static void* help(void* unused) {
    pthread_setname_np(pthread_self(), "trtrun-copy");
    cpu_set_t cores;  // the main thread's, in case the one that started this is pinned
    if (!sched_getaffinity(getpid(), sizeof cores, &cores)) sched_setaffinity(0, sizeof cores, &cores);
    for (;;) {
        sem_wait(&crew.calls);
        ++crew.at_work;
        Job* job = crew.job;
        while (job && copy_next_chunk(job)) {}
        --crew.at_work;
    }
    return unused;
}

static void start_helpers(int wanted) {
    sigset_t signals, before;
    sigfillset(&signals);  // Ctrl-C must wake Python's main thread
    sigdelset(&signals, SIGSEGV);
    sigdelset(&signals, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &signals, &before);
    if (!crew.size) sem_init(&crew.calls, 0, 0);
    pthread_t thread;
    while (crew.size < wanted && !pthread_create(&thread, NULL, help, NULL)) {
        pthread_detach(thread);
        ++crew.size;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static bool hire(Job* job, int helpers) {
    if (helpers < 1 || atomic_exchange(&crew.is_hired, true)) return false;
    if (crew.size < helpers) start_helpers(helpers);
    crew.job = job;
    int calls;  // those that no helper has woken to yet still count
    for (sem_getvalue(&crew.calls, &calls); calls < helpers; ++calls) sem_post(&crew.calls);
    return true;
}

// A running helper ends its chunk sooner than a sleep would end. One that does not may need our core.
static void wait_a_moment(int64_t* since) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    const int64_t now = time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
    if (!*since) *since = now;
    if (now - *since > SPIN_NANOSECONDS) nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}

int copy_with_crew(const Copy* copy, const Upload* upload, int helpers) {
    Job job = {.copy = copy};
    job.chunk_bytes = CHUNK_BYTES * (copy->nbytes / CHUNK_BYTES / MOST_CHUNKS + 1);
    job.chunks = (copy->nbytes + job.chunk_bytes - 1) / job.chunk_bytes;
    const bool has_crew = hire(&job, helpers);

    int status = 0;
    int64_t waiting_since = 0;
    for (size_t done = 0, sent = 0; done < job.chunks;) {
        if (!copy_next_chunk(&job)) wait_a_moment(&waiting_since);
        while (done < job.chunks && job.is_done[done]) ++done;
        const size_t ready = bytes_before(&job, done), left = copy->nbytes - ready;
        const bool is_due = !left || (ready - sent >= UPLOAD_BYTES && left >= UPLOAD_BYTES / 2);
        if (upload->queue && is_due && !status) {
            status = upload->queue(upload->device + sent, copy->target + sent, ready - sent,
                                   upload->stream);
            sent = ready;
        }
    }

    if (has_crew) {
        crew.job = NULL;
        while (crew.at_work) wait_a_moment(&waiting_since);
        crew.is_hired = false;
    }
    return status;
}

void forget_crew(void) {
    crew.size = 0;
    crew.job = NULL;
    crew.at_work = 0;
    crew.is_hired = false;
}
