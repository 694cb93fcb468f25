/* Balances a pole on a cart for 20 seconds, and prints what that cost: the less, the steadier.
 *
 *   cc -O2 cartpole.c -o cartpole -lm
 *   ./cartpole 5 10 80 20
 *
 * The force on the cart is the sum of its place, its speed, the pole's angle and the pole's turning speed, each times
 * one of the four arguments.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const double GRAVITY = 9.8, CART = 1.0, POLE = 0.1, HALF_LENGTH = 0.5;
static const double MAX_FORCE = 20, STEP = 0.001, SECONDS = 20, COST_OF_A_SECOND_DOWN = 100;

int main(int count, char **arguments) {
  if (count != 5) {
    fputs("usage: cartpole GAIN GAIN GAIN GAIN\n", stderr);
    return 2;
  }
  double gain[4];
  for (int i = 0; i < 4; i++) gain[i] = atof(arguments[i + 1]);

  double place = 1, speed = 0, angle = 0.2, turning = 0, cost = 0, time = 0;
  for (; time < SECONDS && fabs(angle) < 1 && fabs(place) < 5; time += STEP) {
    double wanted = gain[0] * place + gain[1] * speed + gain[2] * angle + gain[3] * turning;
    double force = fmax(-MAX_FORCE, fmin(MAX_FORCE, wanted));
    double push = (force + POLE * HALF_LENGTH * turning * turning * sin(angle)) / (CART + POLE);
    double inertia = HALF_LENGTH * (4.0 / 3 - POLE * cos(angle) * cos(angle) / (CART + POLE));
    double spin_up = (GRAVITY * sin(angle) - cos(angle) * push) / inertia;
    speed += STEP * (push - POLE * HALF_LENGTH * spin_up * cos(angle) / (CART + POLE));
    turning += STEP * spin_up;
    place += STEP * speed;
    angle += STEP * turning;
    cost += STEP * (place * place + 10 * angle * angle + 0.01 * force * force);
  }
  printf("%.4f\n", cost + COST_OF_A_SECOND_DOWN * fmax(0, SECONDS - time));
  return 0;
}
