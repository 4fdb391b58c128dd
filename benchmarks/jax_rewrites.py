"""The loop programs as a JAX user would write them. Each returns its result and then the arguments that it updates."""

import jax
import jax.numpy as jnp
from jax import lax

INNER = (slice(1, -1),) * 2


def heat_1d(u, steps):
    return None, lax.fori_loop(0, steps, lambda _, u: u.at[1:-1].add(0.25 * (u[2:] - 2.0 * u[1:-1] + u[:-2])), u)


def _swapping(step, first, second, steps):
    """For an even number of steps, after which each buffer is back in its place."""

    def twice(_, pair):
        updated = step(*pair)
        return step(updated, pair[0]), updated

    first, second = lax.fori_loop(0, steps // 2, twice, (first, second))
    return first, first, second


def jacobi_2d(a, b, steps):
    def step(a, b):
        return b.at[INNER].set(0.2 * (a[INNER] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1]))

    return _swapping(step, a, b, steps)


def wave_3d(now, before, speed, steps):
    inner = (slice(1, -1),) * 3

    def step(now, before):
        sides = (slice(2, None), slice(None, -2))
        around = sum(now[(*inner[:axis], side, *inner[axis + 1 :])] for axis in range(3) for side in sides)
        return before.at[inner].set(2.0 * now[inner] - before[inner] + speed * (around - 6.0 * now[inner]))

    return _swapping(step, now, before, steps)


def cavity_flow(u, v, p, steps, sweeps, dt, h, nu):
    def slopes(f):
        return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h), (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)

    def around(f):
        return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]

    def step(_, state):
        u, v, p = state
        (ux, uy), (vx, vy) = slopes(u), slopes(v)
        source = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2

        def sweep(_, p):
            return jnp.pad(0.25 * (around(p) - h * h * source), 1, "edge").at[-1].set(0.0)

        p = lax.fori_loop(0, sweeps, sweep, p)
        uc, vc, (px, py) = u[INNER], v[INNER], slopes(p)
        u = u.at[INNER].add(dt * (nu * ((around(u) - 4 * uc) / (h * h)) - uc * ux - vc * uy - px))
        v = v.at[INNER].add(dt * (nu * ((around(v) - 4 * vc) / (h * h)) - uc * vx - vc * vy - py))
        return u.at[-1].set(1.0), v, p

    return None, *lax.fori_loop(0, steps, step, (u, v, p))


def convolve_by_slices(image, weights):
    rows, cols = image.shape[0] - weights.shape[0] + 1, image.shape[1] - weights.shape[1] + 1
    taps = [(i, j) for i in range(weights.shape[0]) for j in range(weights.shape[1])]
    return (sum(weights[i, j] * image[i : i + rows, j : j + cols] for i, j in taps),)


def n_body(position, velocity, mass, steps, dt):
    def step(_, state):
        position, velocity = state
        apart = [position[:, k] - position[:, k, None] for k in range(3)]
        squared = sum(d * d for d in apart) + 0.01
        pull = mass / (squared * jnp.sqrt(squared))
        velocity = velocity + dt * jnp.stack([(d * pull).sum(axis=1) for d in apart], axis=1)
        return position + dt * velocity, velocity

    return None, *lax.fori_loop(0, steps, step, (position, velocity))


def shortest_paths(distance):
    return None, lax.fori_loop(0, len(distance), lambda k, d: jnp.minimum(d, d[:, k][:, None] + d[k]), distance)


def walsh_hadamard(x):
    for level in range(len(x).bit_length() - 1):
        low, high = jnp.moveaxis(x.reshape(-1, 2, 2**level), 1, 0)
        x = jnp.stack([low + high, low - high], axis=1).ravel()
    return None, x


def cosine_similarities(rows):
    return (jax.vmap(lambda a: jax.vmap(lambda b: a @ b / jnp.sqrt((a @ a) * (b @ b)))(rows))(rows),)


def mandelbrot(xs, ys, limit):
    c = xs + 1j * ys[:, None]

    def step(_, state):
        z, counts = state
        inside = z.real * z.real + z.imag * z.imag <= 4.0
        return jnp.where(inside, z * z + c, z), counts + inside

    return (lax.fori_loop(0, limit, step, (jnp.zeros_like(c), jnp.zeros(c.shape, jnp.int32)))[1],)


def radial_profile(radius, intensity, bins):
    """The number of bins must be a constant."""
    return (jnp.histogram(radius, 1000, weights=intensity)[0] / jnp.histogram(radius, 1000)[0],)


def change_basis(field, basis):
    return None, field @ basis


def convolve_colours(images, weights, bias):
    layouts = "NHWC", "HWIO", "NHWC"
    return (lax.conv_general_dilated(images, weights, (1, 1), "VALID", dimension_numbers=layouts) + bias,)


def convolve_channels(images, weights, bias):
    return convolve_colours(images, weights, bias)


def limited_diffusion(u, out, rate):
    lap = 4.0 * u[INNER] - (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    across = lap[1:, 1:-1] - lap[:-1, 1:-1]
    across = jnp.where(across * (u[2:-1, 2:-2] - u[1:-2, 2:-2]) > 0, 0, across)
    along = lap[1:-1, 1:] - lap[1:-1, :-1]
    along = jnp.where(along * (u[2:-2, 2:-1] - u[2:-2, 1:-2]) > 0, 0, along)
    return None, u[2:-2, 2:-2] - rate * (across[1:] - across[:-1] + along[:, 1:] - along[:, :-1])


def covariance_by_rows(data):
    centred = data - data.mean(axis=0)
    return (centred.T @ centred / (len(data) - 1.0),)


def scaled_products(alpha, beta, a, b, c, d):
    return None, alpha * a @ b @ c + beta * d


def factor_in_place(a):
    return None, jnp.linalg.cholesky(a, symmetrize_input=False) + jnp.triu(a, 1)


def resolvent_moments(stiffness, mass, probes, points):
    solutions = jax.vmap(lambda z: jnp.linalg.solve(stiffness - z * mass, probes))(points)
    return ((solutions.sum(0), jnp.tensordot(points, solutions, 1)),)


def softmax_of_heads(x):
    return (jax.nn.softmax(x),)


#: Each rewrite, and the positions of the arguments that it updates.
REWRITES = {
    rewrite.__name__: (rewrite, updated)
    for rewrite, updated in [
        (heat_1d, [0]),
        (jacobi_2d, [0, 1]),
        (wave_3d, [0, 1]),
        (cavity_flow, [0, 1, 2]),
        (convolve_by_slices, []),
        (n_body, [0, 1]),
        (shortest_paths, [0]),
        (walsh_hadamard, [0]),
        (cosine_similarities, []),
        (mandelbrot, []),
        (radial_profile, []),
        (change_basis, [0]),
        (convolve_colours, []),
        (convolve_channels, []),
        (limited_diffusion, [1]),
        (covariance_by_rows, []),
        (scaled_products, [5]),
        (factor_in_place, [0]),
        (resolvent_moments, []),
        (softmax_of_heads, []),
    ]
}
