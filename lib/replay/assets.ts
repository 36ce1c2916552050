// Only the build runs this file. It leaves the two strings in its place.
import { bundlePage } from '../dashboard/bundle.js'

export const { script, style } = bundlePage('replay/page/main.tsx')
