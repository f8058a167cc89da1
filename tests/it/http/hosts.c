// Preloaded into a daemon, in place of DNS. The file hosts/NAME in its working directory lists a name's addresses, and
// each look-up adds a line to the file look-ups. A name whose file is a FIFO hangs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    typeof(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    struct addrinfo numeric = {.ai_flags = AI_NUMERICHOST, .ai_socktype = hints ? hints->ai_socktype : 0};
    if (real(name, service, &numeric, found) == 0) {
        return 0;
    }
    FILE *log = fopen("look-ups", "ae");
    fprintf(log, "%s\n", name);
    fclose(log);

    char text[300];
    snprintf(text, sizeof text, "hosts/%s", name);
    FILE *addresses = fopen(text, "re");
    if (!addresses) {
        return EAI_NONAME;
    }
    while (fscanf(addresses, "%64s", text) == 1 && real(text, service, &numeric, found) == 0) {
        found = &(*found)->ai_next;
    }
    fclose(addresses);
    return 0;
}
