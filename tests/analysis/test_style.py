from analysis.output import style


def test_a_legend_that_is_wider_than_its_panel_is_not_cut_off():
    figure, (axes,) = style.panels(1, 1)
    for index in range(4):
        axes.plot([0, 1], label=f"a method with a long name, number {index}")
    style.legend(figure, [axes])
    figure.draw_without_rendering()
    drawn = figure.legends[0].get_window_extent()
    assert 0 <= drawn.x0 < drawn.x1 <= figure.bbox.x1
