/* A connection is used before its configuration has been attached. */
#include <stdio.h>
#include <stdlib.h>

struct config {
    const char *name;
    int max_requests;
    int timeout_seconds;
};

struct connection {
    int socket;
    struct config *config;
};

static struct connection *accept_connection(int socket) {
    struct connection *conn = calloc(1, sizeof *conn);
    conn->socket = socket;
    return conn;
}

static int deadline_for(struct connection *conn, int now) {
    return now + conn->config->timeout_seconds;
}

static void handle_request(struct connection *conn) {
    printf("deadline: %d\n", deadline_for(conn, 1000));
}

int main(void) {
    handle_request(accept_connection(3));
    return 0;
}
