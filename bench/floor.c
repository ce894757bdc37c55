// The least that each of sandpen's jobs can cost: the kernel's part, with no policy, no guard and no history.
//
//   floor trap PROGRAM…                hands each new file to another thread, which makes it
//   floor lookups PROGRAM…             and looks up the caller's folder and umask first, as a correct broker must
//   floor landlock PROGRAM…            Landlock and a seccomp listener
//   floor namespaces MOUNTS PROGRAM…   those, in new namespaces with that many mounts
//   floor keep SOCKET                  starts the program of each who joins
//   floor join SOCKET PROGRAM…
//   floor relay ADDRESS PORT PROGRAM…  passes one request from that port of 127.0.0.1 on, and splices the answer back
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <spawn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) ({ long result = (call); if (result < 0) err(125, "%s", #call); result; })
#define SET_LISTENER_FLAGS _IOW('!', 4, __u64)

static int listener, looks_up;
static sem_t is_listening;

static int run(char **argv) {
    int pid, status;
    if ((errno = posix_spawnp(&pid, argv[0], NULL, NULL, argv, environ))) err(127, "%s", argv[0]);
    MUST(waitpid(pid, &status, 0));
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128;
}

// Returns the length of the caller's folder. A umask that differs from the last would cost one call more.
static int look_up(struct seccomp_notif *call, char *folder) {
    static int known, status = -1;
    char name[64], head[128];
    if (known != (int)call->pid) {
        close(status);
        sprintf(name, "/proc/%d/status", known = call->pid);
        status = open(name, O_RDONLY);
    }
    MUST(pread(status, head, sizeof head, 0));
    sprintf(name, "/proc/%d/cwd", call->pid);
    int length = MUST(readlink(name, folder, 255));
    folder[length] = '/';
    return length + 1;
}

static void *make_files(void *unused) {
    sem_wait(&is_listening);
    ioctl(listener, SET_LISTENER_FLAGS, 1);
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call)) continue;
        char path[513] = {0}, *given = path + (looks_up ? look_up(&call, path) : 0);
        process_vm_readv(call.pid, &(struct iovec){given, 256}, 1, &(struct iovec){(void *)call.data.args[1], 256}, 1, 0);
        if (looks_up && ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id)) continue;
        int file = open(*given == '/' ? given : path, call.data.args[2], call.data.args[3]);
        struct seccomp_notif_resp failure = {.id = call.id, .error = -errno};
        struct seccomp_notif_addfd gift = {.id = call.id, .flags = SECCOMP_ADDFD_FLAG_SEND, .srcfd = file};
        if (file < 0) ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &failure);
        else ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &gift), close(file);
    }
    return unused;
}

static int trap(char **argv) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_openat, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET, O_CREAT, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    int flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    pthread_t broker;
    sem_init(&is_listening, 0, 0);
    pthread_create(&broker, NULL, make_files, NULL);
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    listener = MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){6, filter}));
    sem_post(&is_listening);
    return run(argv);
}

static void enter_domain(void) {
    struct landlock_ruleset_attr handled = {.handled_access_fs = LANDLOCK_ACCESS_FS_MAKE_BLOCK};
    int ruleset = MUST(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0));
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    MUST(syscall(SYS_landlock_restrict_self, ruleset, 0));
}

static int in_child(int namespaces, int (*work)(char **), char **argv) {
    int status, pid = MUST(syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0));
    if (!pid) _exit(work(argv));
    MUST(waitpid(pid, &status, 0));
    return WEXITSTATUS(status);
}

static int spawner(char **argv) {
    enter_domain();
    return trap(argv);
}

// The broker is a process of its own, in a domain around that of the commands.
static int init(char **argv) {
    enter_domain();
    return in_child(0, spawner, argv);
}

static int user, group;

static void put(const char *file, const char *format, int id) {
    int fd = MUST(open(file, O_WRONLY));
    MUST(dprintf(fd, format, id, id));
    close(fd);
}

static void mount_at(const char *source, const char *place, const char *kind, int flags, const char *options) {
    MUST(mkdir(place, 0755));
    MUST(mount(source, place, kind, flags, options));
}

static int init_with_mounts(char **argv) {
    put("/proc/self/setgroups", "deny", 0);
    put("/proc/self/uid_map", "%d %d 1", user);
    put("/proc/self/gid_map", "%d %d 1", group);
    MUST(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}));
    MUST(mount("tmpfs", "/tmp", "tmpfs", 0, NULL));
    MUST(chdir("/tmp"));
    mount_at("proc", "proc", "proc", 0, NULL);
    mount_at("devpts", "pts", "devpts", 0, NULL);
    mount_at("/usr", "usr", NULL, MS_BIND | MS_REC, NULL);
    mount_at("/etc", "etc", NULL, MS_BIND | MS_REC, NULL);
    MUST(symlink("usr/bin", "bin") | symlink("usr/lib", "lib") | symlink("usr/lib64", "lib64"));
    for (int count = atoi(argv[0]); count > 5; count--) {
        char name[16];
        sprintf(name, "%d", count);
        mount_at("/usr/bin", name, NULL, MS_BIND | MS_REC, NULL);
    }
    MUST(syscall(SYS_pivot_root, ".", "."));
    MUST(umount2(".", MNT_DETACH));
    return init(argv + 1);
}

// The programs' output is dropped, which spares passing the caller's streams.
static int keep(int server) {
    MUST(listen(server, 1));
    MUST(dprintf(1, "ready\n"));
    MUST(dup2(MUST(open("/dev/null", O_WRONLY)), 1));
    MUST(dup2(1, 2));
    for (;;) {
        char bytes[4096], *argv[64] = {0}, status;
        int caller = MUST(accept4(server, NULL, NULL, SOCK_CLOEXEC)), length = MUST(read(caller, bytes, sizeof bytes));
        for (int at = 0, count = 0; at < length && count < 63; at += strlen(bytes + at) + 1) argv[count++] = bytes + at;
        status = run(argv);
        MUST(write(caller, &status, 1));
        close(caller);
    }
}

static int join(int keeper, char **argv) {
    struct iovec words[63];
    int count = 0;
    char status = 125;
    for (; argv[count] && count < 63; count++) words[count] = (struct iovec){argv[count], strlen(argv[count]) + 1};
    MUST(writev(keeper, words, count));
    MUST(read(keeper, &status, 1));
    return status;
}

static struct sockaddr_in far;

static void *splice_one(void *server) {
    char request[4096];
    int client = MUST(accept(*(int *)server, NULL, NULL)), out = MUST(socket(AF_INET, SOCK_STREAM, 0)), pipes[2];
    MUST(connect(out, (void *)&far, sizeof far));
    MUST(write(out, request, MUST(read(client, request, sizeof request))));
    MUST(pipe(pipes));
    fcntl(pipes[0], F_SETPIPE_SZ, 1 << 20);
    for (long held; (held = splice(out, NULL, pipes[1], NULL, 1 << 20, 0)) > 0;)
        while (held) held -= MUST(splice(pipes[0], NULL, client, NULL, held, 0));
    return NULL;
}

static int relay(char **argv) {
    far = (struct sockaddr_in){AF_INET, htons(atoi(argv[1])), {inet_addr(argv[0])}};
    struct sockaddr_in near = {AF_INET, far.sin_port, {htonl(INADDR_LOOPBACK)}};
    static int server;
    pthread_t thread;
    server = MUST(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    MUST(setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    MUST(bind(server, (void *)&near, sizeof near));
    MUST(listen(server, 1));
    pthread_create(&thread, NULL, splice_one, &server);
    return run(argv + 2);
}

int main(int count, char **argv) {
    const int namespaces = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNET;
    if (count < 3) errx(125, "the top of floor.c has the usage");
    user = geteuid(), group = getegid();
    looks_up = !strcmp(argv[1], "lookups");
    if (looks_up || !strcmp(argv[1], "trap")) return trap(argv + 2);
    if (!strcmp(argv[1], "relay")) return relay(argv + 2);
    if (!strcmp(argv[1], "landlock")) return in_child(0, init, argv + 2);
    if (!strcmp(argv[1], "namespaces")) return in_child(namespaces, init_with_mounts, argv + 2);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int end = MUST(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    strncpy(address.sun_path, argv[2], sizeof address.sun_path - 1);
    if (!strcmp(argv[1], "keep")) return MUST(bind(end, (void *)&address, sizeof address)), keep(end);
    return MUST(connect(end, (void *)&address, sizeof address)), join(end, argv + 3);
}
