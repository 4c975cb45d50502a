// Preloaded into debuginfod, which has no option for it, so that it listens on a free port of the loopback interface
// alone. The port is written to the file that PORT_FILE names.
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *wanted, socklen_t size) {
    struct sockaddr_in narrow = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr_in6 wide = {.sin6_family = AF_INET6};
    inet_pton(AF_INET6, "::ffff:127.0.0.1", &wide.sin6_addr);
    void *address = wanted->sa_family == AF_INET ? (void *)&narrow : (void *)&wide;
    if (syscall(SYS_bind, socket, address, size) != 0 || getsockname(socket, address, &size) != 0) return -1;
    FILE *file = fopen(getenv("PORT_FILE"), "w");
    fprintf(file, "%d", ntohs(narrow.sin_port | wide.sin6_port));
    return fclose(file);
}
