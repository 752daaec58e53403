// The part of POSIX that operators use to send messages. standard.h explains the markers.
// There is one queue, whatever the key, and it is a list in the interpreter.

typedef int key_t;
#define IPC_CREAT 01000
#define IPC_NOWAIT 04000
#define errno 0
#define stderr nullptr

struct stat { unsigned long st_dev, st_ino; };
inline int stat(const char*, struct stat* status) {
  status->st_dev = status->st_ino = 0;
  return 0;
}
int fprintf(void*, const char*, ...) AS("nothing");
key_t ftok(const char*, int) AS("nothing");
int msgget(key_t, int flags) AS("nothing");
int msgsnd(int queue, const void* message, size_t size, int flags);
ssize_t msgrcv(int queue, void* message, size_t size, long type, int flags);
