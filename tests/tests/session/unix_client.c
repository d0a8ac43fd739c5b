/* Greets the server on the socket named by its argument. Neither bash nor busybox can. */
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct sockaddr_un to = {AF_UNIX};
    char reply[8];
    int server = socket(AF_UNIX, SOCK_STREAM, 0);
    strncpy(to.sun_path, argv[1], sizeof to.sun_path - 1);
    return connect(server, (struct sockaddr *)&to, sizeof to) || write(server, "hello\n", 6) != 6 ||
           read(server, reply, 8) != 8;
}
