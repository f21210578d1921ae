// Preloaded, this makes /dev/zero a V4L2 camera that sends red YUYV at 640x480 or 1280x720.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static unsigned width = 640, height = 480;

static int is_camera(int file) {
    struct stat opened, zero;
    return !fstat(file, &opened) && !stat("/dev/zero", &zero) && opened.st_rdev == zero.st_rdev;
}

int ioctl(int file, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void* data = va_arg(arguments, void*);
    va_end(arguments);
    if (!is_camera(file)) {
        return ((int (*)(int, unsigned long, ...))dlsym(RTLD_NEXT, "ioctl"))(file, request, data);
    }
    struct v4l2_pix_format* format = &((struct v4l2_format*)data)->fmt.pix;
    struct v4l2_buffer* buffer = data;
    switch ((unsigned)request) {
        case VIDIOC_QUERYCAP:
            ((struct v4l2_capability*)data)->capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING;
            return 0;
        case VIDIOC_S_FMT:  // a driver answers with the nearest that it has
            width = format->width >= 960 ? 1280 : 640, height = format->width >= 960 ? 720 : 480;
            // fall through
        case VIDIOC_G_FMT:
            format->width = width, format->height = height, format->pixelformat = V4L2_PIX_FMT_YUYV;
            format->bytesperline = 2 * width, format->sizeimage = 2 * width * height;
            return 0;
        case VIDIOC_G_PARM:
        case VIDIOC_S_PARM:
            ((struct v4l2_streamparm*)data)->parm.capture.timeperframe = (struct v4l2_fract){1, 30};
            return 0;
        case VIDIOC_DQBUF:
            usleep(20000);
            // fall through
        case VIDIOC_QUERYBUF:
            buffer->length = buffer->bytesused = 2 * width * height;
            return 0;
        case VIDIOC_REQBUFS:
        case VIDIOC_QBUF:
        case VIDIOC_STREAMON:
        case VIDIOC_STREAMOFF: return 0;
    }
    errno = EINVAL;
    return -1;
}

void* mmap(void* at, size_t length, int access, int flags, int file, off_t offset) {
    void* (*real)(void*, size_t, int, int, int, off_t) = dlsym(RTLD_NEXT, "mmap");
    if (!is_camera(file)) return real(at, length, access, flags, file, offset);
    char* frame = real(at, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t index = 0; index < length; index += 4) memcpy(frame + index, "\x51\x5a\x51\xf0", 4);
    return frame;
}

void* mmap64(void*, size_t, int, int, int, off_t) __attribute__((alias("mmap")));
