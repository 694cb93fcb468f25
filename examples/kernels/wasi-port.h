// Declares what wasi-port.c adds to WASI's C library. It comes before every source file, so it includes nothing.
#ifdef __cplusplus
extern "C" {
#endif

#define L_tmpnam 20

struct _IO_FILE;
int mkstemp(char *);
char *mkdtemp(char *);
struct _IO_FILE *popen(const char *, const char *);
int pclose(struct _IO_FILE *);

#ifdef __cplusplus
}
#endif
